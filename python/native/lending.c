/* Calls on another library's CUDA tensors. With DLPack's C interface the call goes on that library's current stream and
 * takes its memory from that library's allocator, so it is ordered, cached and captured in graphs like the library's
 * own work. Nothing here but native_find_stream needs the interpreter's lock. */
#include "python/native/native.h"

#include "compiler/scope.h"

#include <stdio.h>

enum { MESSAGE_BYTES = 512 };

bool native_find_stream(Borrowed *borrowed) {
    const DLDevice where = borrowed->tensor.view.device;
    const DLPackExchangeAPI *exchange = borrowed->family.exchange;
    borrowed->stream = NULL; /* which __dlpack__ has made wait for the tensor */
    return !exchange || exchange->current_work_stream(where.device_type, where.device_id, &borrowed->stream) == 0;
}

void native_await(Context *context, const Borrowed *borrowed) {
    if (borrowed->is_foreign)
        scope_check(context, tile_synchronize(device_stream(context, borrowed->device->device, borrowed->stream)));
}

static void note_error(void *message, const char *kind, const char *text) {
    (void)snprintf(message, MESSAGE_BYTES, "%s: %s", kind, text);
}

static void *borrow_bytes(Context *context, const Loans *loans, size_t bytes, DLManagedTensorVersioned **managed) {
    if (!bytes)
        return NULL;
    DLTensor wanted = {.device = loans->device.info->dlpack,
                       .ndim = 1,
                       .dtype = tile_dtype_to_dlpack(TILE_U8),
                       .shape = &(int64_t){(int64_t)bytes}};
    char message[MESSAGE_BYTES];
    *message = '\0';
    if (loans->lender->managed_tensor_allocator(&wanted, managed, message, note_error) != 0) {
        *managed = NULL;
        context_fail(context, NOWHERE, "cannot allocate %zu bytes on %s: %s", bytes, loans->device.name, message);
    }
    return (char *)(*managed)->dl_tensor.data + (*managed)->dl_tensor.byte_offset;
}

void native_take_loans(Context *context, Loans *loans, const Borrowed *lender, Call *call) {
    loans->lender = lender->family.exchange;
    loans->device = *call->device;
    loans->device.stream = device_stream(context, call->device, lender->stream);
    call->device = &loans->device;
    call->is_lent = true;
    for (; call->output_count < call->results.count; call->output_count++) {
        const size_t bytes = call->results.items[call->output_count].storage_bytes;
        DLManagedTensorVersioned **managed = &loans->outputs[loans->count++];
        *managed = NULL;
        call->outputs[call->output_count] = (tile_output){NULL, borrow_bytes(context, loans, bytes, managed), bytes};
    }
    call->workspace = borrow_bytes(context, loans, call->results.workspace_bytes, &loans->workspace);
}

void native_repay(DLManagedTensorVersioned *managed) {
    if (managed && managed->deleter)
        managed->deleter(managed);
}

void native_end_loans(Loans *loans) {
    for (int i = 0; i < loans->count; i++)
        native_repay(loans->outputs[i]);
    native_repay(loans->workspace);
}

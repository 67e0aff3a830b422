/* tilec devices */
#include "codegen/targets.h"
#include "compiler/device.h"
#include "tools/commands.h"

#include <stdio.h>

static void print_device(Context *context, const char *name, const tile_device_info *info, void *data) {
    (void)data;
    if (info->is_npu) {
        printf("%-13s %s; an NPU, which takes whole graphs and no kernels\n", name, info->name);
        return;
    }
    Text chips = {0};
    for (int i = 0; i < info->chip_count; i++)
        text_printf(context, &chips, " %s", info->chips[i]);
    printf("%-13s %s; %s%d core%s; runs%s\n", name, info->name, info->is_gpu ? "GPU, " : "", info->cores,
           info->cores == 1 ? "" : "s", chips.length ? chips.bytes : " nothing");
}

static void list_device(Context *context, const char *name, const tile_device_info *info, void *list) {
    json_t *chips = scope_json(context, json_array());
    for (int i = 0; i < info->chip_count; i++)
        json_array_append_new(chips, json_string(info->chips[i]));
    json_t *device =
        json_pack("{s:s, s:s, s:i, s:o, s:b, s:b, s:i, s:I, s:O}", "device", name, "target", info->driver, "index",
                  info->index, "name", scope_json_string(context, info->name), "gpu", info->is_gpu, "npu", info->is_npu,
                  "cores", info->cores, "memory_bytes", (json_int_t)info->memory_bytes, "chips", chips);
    json_array_append(list, scope_json(context, device));
}

void command_devices(Context *context, CommandLine *line) {
    if (!line->json) {
        device_list(context, print_device, NULL);
        return;
    }
    json_t *list = scope_json(context, json_array());
    device_list(context, list_device, list);
    json_t *chips = scope_json(context, json_array());
    for (int i = 0; i < target_count; i++)
        json_array_append_new(chips, json_sprintf("%s:%s", targets[i].name, targets[i].chip));
    command_print_json(context, scope_json(context, json_pack("{s:O, s:O}", "devices", list, "targets", chips)));
}

/* The driver's exports. The loader asks for one table of functions for each kind of object; the positions in them are
 * those of the specification's driver interface, which only ever grows at the end. */
#include "tests/level_zero_driver/driver.h"

typedef void (*AnyFunction)(void);

#define TABLE(kind, entries)                                                                                           \
    ZeResult zeGet##kind##ProcAddrTable(uint32_t version, AnyFunction *table);                                         \
    ZeResult zeGet##kind##ProcAddrTable(uint32_t version, AnyFunction *table) {                                        \
        (void)version;                                                                                                 \
        entries return ZE_SUCCESS;                                                                                     \
    }
#define AT(position, name) table[position] = (AnyFunction)driver_##name;

// clang-format off
TABLE(Global, AT(0, Init))
TABLE(Driver, AT(0, DriverGet) AT(2, DriverGetProperties))
TABLE(Device,
      AT(0, DeviceGet)
      AT(2, DeviceGetProperties)
      AT(3, DeviceGetComputeProperties)
      AT(4, DeviceGetModuleProperties)
      AT(5, DeviceGetCommandQueueGroupProperties)
      AT(6, DeviceGetMemoryProperties))
TABLE(Context, AT(0, ContextCreate) AT(1, ContextDestroy))
TABLE(Mem, AT(1, MemAllocDevice) AT(2, MemAllocHost) AT(3, MemFree))
TABLE(Module, AT(0, ModuleCreate) AT(1, ModuleDestroy) AT(3, ModuleGetNativeBinary))
TABLE(ModuleBuildLog, AT(0, ModuleBuildLogDestroy) AT(1, ModuleBuildLogGetString))
TABLE(Kernel,
      AT(0, KernelCreate)
      AT(1, KernelDestroy)
      AT(3, KernelSetGroupSize)
      AT(6, KernelSetArgumentValue)
      AT(7, KernelSetIndirectAccess))
TABLE(CommandList,
      AT(1, CommandListCreateImmediate)
      AT(2, CommandListDestroy)
      AT(5, CommandListAppendWriteGlobalTimestamp)
      AT(6, CommandListAppendBarrier)
      AT(8, CommandListAppendMemoryCopy)
      AT(9, CommandListAppendMemoryFill)
      AT(22, CommandListAppendLaunchKernel))
TABLE(EventPool, AT(0, EventPoolCreate) AT(1, EventPoolDestroy))
TABLE(Event, AT(0, EventCreate) AT(1, EventDestroy) AT(3, EventHostSynchronize) AT(5, EventHostReset))
// clang-format on

# The compiler's parts, one static library for each folder, and the programs made from them.

pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(spirv_tools REQUIRED IMPORTED_TARGET SPIRV-Tools)
find_path(SPIRV_INCLUDE spirv/unified1/spirv.h REQUIRED)

# Linked statically, LLVM is a third of the size of its shared library and starts sooner.
find_program(LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED)
function(ask_llvm result)
  execute_process(COMMAND ${LLVM_CONFIG} --link-static ${ARGN} OUTPUT_VARIABLE answer COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${result} ${answer} PARENT_SCOPE)
endfunction()
ask_llvm(llvm_include --includedir)
ask_llvm(llvm_libraries --libfiles x86 passes --system-libs)
add_library(llvm INTERFACE)
target_include_directories(llvm SYSTEM INTERFACE ${llvm_include})
target_link_libraries(llvm INTERFACE ${llvm_libraries} stdc++)
target_link_options(llvm INTERFACE LINKER:--gc-sections LINKER:--as-needed)

function(add_part folder)
  find_sources(${folder})
  add_library(${folder} STATIC ${sources} cmake/empty.c)
  target_link_libraries(${folder} PUBLIC ${ARGN})
endfunction()

add_part(base PkgConfig::xxhash m)
add_part(ir base)
add_part(frontend ir)
add_part(passes ir)
add_part(codegen passes runtime llvm PkgConfig::spirv_tools)
add_part(compiler frontend codegen PkgConfig::jansson)
target_include_directories(codegen SYSTEM PRIVATE ${SPIRV_INCLUDE})

file(GLOB_RECURSE library_files CONFIGURE_DEPENDS frontend/library/*.tile)
add_custom_command(
  OUTPUT library_sources.c
  COMMAND ${CMAKE_COMMAND} "-DINPUTS=${library_files}" -DFOLDER=${PROJECT_SOURCE_DIR}/frontend/library
          -DOUTPUT=library_sources.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${library_files} cmake/embed.cmake
  VERBATIM)
target_sources(frontend PRIVATE library_sources.c)

# The compiler's parts, one static library for each folder, and the programs made from them.

pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)

function(add_part folder)
  find_sources(${folder})
  list(FILTER sources EXCLUDE REGEX "/no_emitters.c$")
  add_library(${folder}_part STATIC ${sources})
  target_link_libraries(${folder}_part PUBLIC ${ARGN})
endfunction()

add_part(base PkgConfig::xxhash m)
add_part(ir base_part)
add_part(frontend ir_part runtime_part PkgConfig::yaml)
add_part(passes ir_part)
add_part(compiler frontend_part PkgConfig::jansson)

file(GLOB_RECURSE library_files CONFIGURE_DEPENDS frontend/library/*.tile)
add_custom_command(
  OUTPUT library_sources.c
  COMMAND ${CMAKE_COMMAND} "-DINPUTS=${library_files}" -DFOLDER=${PROJECT_SOURCE_DIR}/frontend/library
          -DOUTPUT=library_sources.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${library_files} cmake/embed.cmake
  VERBATIM)
target_sources(frontend_part PRIVATE library_sources.c)

find_sources(tools)
add_library(tool_objects OBJECT ${sources})
target_link_libraries(tool_objects PRIVATE PkgConfig::jansson)

# The command without the emitters, for machines that only run and tune bundles.
add_executable(tilec-lite codegen/bundle.c codegen/plan.c codegen/targets.c codegen/no_emitters.c
               $<TARGET_OBJECTS:tool_objects> $<TARGET_OBJECTS:compiler_part>)
target_link_libraries(tilec-lite PRIVATE frontend_part passes_part PkgConfig::jansson)
if(NOT TILEC_EMITTERS)
  return()
endif()

pkg_check_modules(spirv_tools REQUIRED IMPORTED_TARGET SPIRV-Tools)

# Linked statically, LLVM is a third of the size of its shared library and starts sooner.
find_program(LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED)
function(ask_llvm result)
  execute_process(COMMAND ${LLVM_CONFIG} --link-static ${ARGN} OUTPUT_VARIABLE answer COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${result} ${answer} PARENT_SCOPE)
endfunction()
ask_llvm(llvm_include --includedir)
ask_llvm(llvm_libraries --libfiles x86 aarch64 nvptx passes --system-libs)
add_library(llvm INTERFACE)
target_include_directories(llvm SYSTEM INTERFACE ${llvm_include})
target_link_libraries(llvm INTERFACE ${llvm_libraries} stdc++)
target_link_options(llvm INTERFACE LINKER:--gc-sections LINKER:--as-needed)

add_part(codegen passes_part runtime_part llvm PkgConfig::spirv_tools)
target_link_libraries(compiler_part PUBLIC codegen_part)

# One shared library holds the compiler, LLVM and the runtime for both the command and the Python package.
add_library(libtilec SHARED $<TARGET_OBJECTS:compiler_part>)
set_target_properties(libtilec PROPERTIES OUTPUT_NAME tilec)
target_link_libraries(libtilec PRIVATE compiler_part)
target_link_libraries(libtilec PUBLIC PkgConfig::jansson m)
export_only(libtilec cmake/libtilec.map)

add_executable(tilec $<TARGET_OBJECTS:tool_objects>)
target_link_libraries(tilec PRIVATE libtilec)
add_custom_target(product DEPENDS tilec tilec-lite tile tile_static)

if(TILEC_PYTHON)
  find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.SABIModule)
  find_sources(python/native)
  add_library(python_package MODULE ${sources})
  target_link_libraries(python_package PRIVATE libtilec Python::SABIModule)
  set(package ${PROJECT_BINARY_DIR}/python/tilec)
  set_target_properties(python_package PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                        LIBRARY_OUTPUT_DIRECTORY ${package} C_VISIBILITY_PRESET hidden)
  file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/tilec python/tilec/*.py
       python/tilec/*.pyi python/tilec/py.typed)
  foreach(file IN LISTS package_files)
    configure_file(python/tilec/${file} ${package}/${file} COPYONLY)
  endforeach()
  add_dependencies(product python_package)
endif()

cmake_minimum_required(VERSION 3.26)
# C++ is only for linking LLVM.
project(tilec VERSION 0.1.0 LANGUAGES C CXX)

option(TILEC_COMPILER "Build the compiler, and not only libtile" ON)
option(TILEC_EMITTERS "Build the emitters, which need LLVM; without them there are only libtile and tilec-lite" ON)
option(TILEC_PYTHON "Build the Python package" ON)
option(TILEC_TESTS "Build the tests" ON)
option(TILEC_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TILEC_FUZZ "Instrument for libFuzzer, which needs Clang" OFF)

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")

# Assertions stay on: a broken invariant must stop the compiler, not yield wrong code.
if(TILEC_SANITIZE)
  add_compile_options(-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
elseif(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2 -g)
endif()
if(TILEC_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
                    -fno-semantic-interposition)
add_compile_definitions(_GNU_SOURCE TILEC_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR} runtime/include)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
find_path(DLPACK_INCLUDE dlpack/dlpack.h REQUIRED)
find_path(VULKAN_INCLUDE vulkan/vulkan_core.h REQUIRED)
find_path(SPIRV_INCLUDE spirv/unified1/spirv.h REQUIRED)
include_directories(SYSTEM ${DLPACK_INCLUDE} ${VULKAN_INCLUDE} ${SPIRV_INCLUDE} ${xxhash_INCLUDE_DIRS})

# Sets `sources` to the C files in a folder and below it.
macro(find_sources folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
endmacro()

# Makes a shared library export only the symbols that a version script names.
function(export_only target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/${script} LINKER:-Bsymbolic)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${PROJECT_SOURCE_DIR}/${script})
endfunction()

# libtile: the runtime, which needs only the C library.
find_sources(runtime)
add_library(tile_objects OBJECT ${sources})
set_target_properties(tile_objects PROPERTIES C_VISIBILITY_PRESET hidden)
add_library(runtime_part STATIC $<TARGET_OBJECTS:tile_objects>)
add_library(tile SHARED $<TARGET_OBJECTS:tile_objects>)
set_target_properties(runtime_part PROPERTIES OUTPUT_NAME tile)
target_link_libraries(runtime_part PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_libraries(tile PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
export_only(tile cmake/libtile.map)
install(TARGETS runtime_part tile DESTINATION lib)
install(DIRECTORY runtime/include/ DESTINATION include)

if(TILEC_COMPILER)
  include(cmake/compiler.cmake)
  if(TILEC_TESTS AND TILEC_EMITTERS)
    include(cmake/tests.cmake)
  endif()
endif()

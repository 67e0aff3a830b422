# What find_package(tilec) reads. It gives the libraries tilec::tile and tilec::tile_static, and tilec_add_library.
# docs/c-api.md describes them.

if(CMAKE_VERSION VERSION_LESS 3.21)
  set(tilec_FOUND FALSE)
  set(tilec_NOT_FOUND_MESSAGE "tilec needs CMake 3.21 or later")
  return()
endif()
cmake_policy(VERSION 3.21)

include("${CMAKE_CURRENT_LIST_DIR}/tilec-targets.cmake")

# A prefix that holds libtile alone, as for another machine, uses the command on the PATH.
cmake_path(SET _tilec_programs NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../../bin")
find_program(TILEC_EXECUTABLE tilec PATHS "${_tilec_programs}" NO_DEFAULT_PATH)
find_program(TILEC_EXECUTABLE tilec)
unset(_tilec_programs)

# Sets `result` to the tuning results beside the source, if there are any. CMake runs again when they come or go.
function(_tilec_find_tuned result source)
  cmake_path(REPLACE_EXTENSION source LAST_ONLY .tuned.json OUTPUT_VARIABLE pattern)
  string(REGEX REPLACE "[][*?]" "[\\0]" pattern "${pattern}")
  file(GLOB found CONFIGURE_DEPENDS "${pattern}")
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

# Appends to `options` the flag with each of the paths, made absolute.
function(_tilec_add_paths flag)
  foreach(path IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH path NORMALIZE)
    list(APPEND options "${flag}=${path}")
  endforeach()
  set(options "${options}" PARENT_SCOPE)
endfunction()

# Compiles one source to `stem`.o and `stem`.h, with the caller's `options` and arguments.
function(_tilec_compile source stem)
  if(NOT arg_TUNED)
    _tilec_find_tuned(arg_TUNED "${source}")
  endif()
  _tilec_add_paths(--tuned ${arg_TUNED})
  cmake_path(GET source FILENAME name)
  add_custom_command(
    OUTPUT "${stem}.o" "${stem}.h"
    COMMAND "${TILEC_EXECUTABLE}" "${source}" ${options} -o "${stem}.o" --depfile "${stem}.d"
    DEPENDS "${source}" ${arg_TUNED} "${TILEC_EXECUTABLE}"
    DEPFILE "${stem}.d"
    COMMENT "Compiling ${name} with tilec"
    VERBATIM)
endfunction()

function(tilec_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg STATIC_RUNTIME "" "FILES;TARGETS;INCLUDE_DIRECTORIES;DEFINITIONS;TUNED;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_FILES)
    message(FATAL_ERROR "expected tilec_add_library(${target} FILES file... [TARGETS target...] ...)")
  endif()
  if(NOT TILEC_EXECUTABLE)
    message(FATAL_ERROR "tilec_add_library needs the tilec command; put it on the PATH, or set TILEC_EXECUTABLE")
  endif()
  list(TRANSFORM arg_TARGETS PREPEND --target=)
  list(TRANSFORM arg_DEFINITIONS PREPEND --define=)
  set(options ${arg_TARGETS} ${arg_DEFINITIONS} ${arg_OPTIONS})
  _tilec_add_paths(--include ${arg_INCLUDE_DIRECTORIES})

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.tilec")
  file(MAKE_DIRECTORY "${folder}")
  set(outputs "")
  foreach(source IN LISTS arg_FILES)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source STEM LAST_ONLY stem)
    if("${folder}/${stem}.h" IN_LIST outputs)
      message(FATAL_ERROR "two files of ${target} would both give ${stem}.h; rename one")
    endif()
    _tilec_compile("${source}" "${folder}/${stem}")
    list(APPEND outputs "${folder}/${stem}.o" "${folder}/${stem}.h")
  endforeach()

  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  list(FILTER languages INCLUDE REGEX "^(C|CXX|CUDA)$")
  list(POP_FRONT languages language)
  add_library(${target} STATIC ${outputs})
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE "${language}")
  target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${folder}>")
  if(arg_STATIC_RUNTIME)
    target_link_libraries(${target} INTERFACE tilec::tile_static)
  else()
    target_link_libraries(${target} INTERFACE tilec::tile)
  endif()
endfunction()

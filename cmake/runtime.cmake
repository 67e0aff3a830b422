# libtile, which needs only the C library. The part of liblzma that decodes is linked into it and hidden.

find_sources(runtime)
add_library(tile_objects OBJECT ${sources})
set_target_properties(tile_objects PROPERTIES C_VISIBILITY_PRESET hidden)
set(system_libraries -pthread ${CMAKE_DL_LIBS} m)

# For the compiler and the tests.
add_library(runtime_part STATIC $<TARGET_OBJECTS:tile_objects>)
target_link_libraries(runtime_part PUBLIC ${LZMA_ARCHIVE} ${system_libraries})

add_library(tile SHARED $<TARGET_OBJECTS:tile_objects>)
set_target_properties(tile PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_libraries(tile PRIVATE ${LZMA_ARCHIVE} ${system_libraries})
export_only(tile cmake/libtile.map)

# The static library is one object, so that liblzma's names can be made local to it.
add_custom_command(
  OUTPUT tile.o
  COMMAND ${CMAKE_LINKER} -r $<TARGET_OBJECTS:tile_objects> ${LZMA_ARCHIVE} -o tile.o
  COMMAND ${CMAKE_OBJCOPY} --strip-debug --wildcard --localize-symbol=lzma_* tile.o
  DEPENDS tile_objects $<TARGET_OBJECTS:tile_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(tile_static STATIC tile.o)
set_target_properties(tile_static PROPERTIES OUTPUT_NAME tile LINKER_LANGUAGE C)
target_link_libraries(tile_static INTERFACE ${system_libraries})

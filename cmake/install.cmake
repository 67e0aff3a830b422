# What `cmake --install` writes, in the components runtime, compiler and python. No file names the prefix, so it may
# be moved.

include(CMakePackageConfigHelpers)

# Some toolchains add folders of their own to every search path, and CMake's own step leaves those in.
function(set_installed_search_path target folder component path)
  set(file "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/$<TARGET_FILE_NAME:${target}>")
  install(CODE "file(RPATH_SET FILE \"${file}\" NEW_RPATH \"${path}\")" COMPONENT ${component})
endfunction()

install(TARGETS tile tile_static EXPORT tilec-targets DESTINATION lib COMPONENT runtime INCLUDES DESTINATION include)
set_installed_search_path(tile lib runtime "")
install(DIRECTORY runtime/include/ DESTINATION include COMPONENT runtime)
install(FILES ${DLPACK_INCLUDE}/dlpack/dlpack.h DESTINATION include/tile/dlpack COMPONENT runtime)

write_basic_package_version_file(tilec-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT tilec-targets NAMESPACE tilec:: DESTINATION lib/cmake/tilec COMPONENT runtime)
install(FILES cmake/tilec-config.cmake ${PROJECT_BINARY_DIR}/tilec-config-version.cmake DESTINATION lib/cmake/tilec
        COMPONENT runtime)
configure_file(cmake/tile.pc.in tile.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tile.pc DESTINATION lib/pkgconfig COMPONENT runtime)

# The compiler's library, and those that it needs and the system does not have.
set(private_folder lib/tilec)

function(install_program target folder component)
  file(RELATIVE_PATH way /prefix/${folder} /prefix/${private_folder})
  # This makes room for the installed path. CMake would do so with empty entries, which stand for the current folder.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${CMAKE_LIBRARY_OUTPUT_DIRECTORY};$ORIGIN/${way}"
                        INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS ${target} DESTINATION ${folder} COMPONENT ${component})
  set_installed_search_path(${target} ${folder} ${component} "$ORIGIN/${way}")
endfunction()

if(TARGET tilec-lite)
  install_program(tilec-lite bin compiler)
  install(CODE "set(programs \"$<TARGET_FILE:tilec-lite>\")
                set(libraries \"$<$<TARGET_EXISTS:libtilec>:${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libtilec.so>\")
                set(folder \"\${CMAKE_INSTALL_PREFIX}/${private_folder}\")
                set(strip \"${CMAKE_STRIP}\")
                include(\"${PROJECT_SOURCE_DIR}/cmake/copy_libraries.cmake\")"
          COMPONENT compiler)
endif()
if(TARGET tilec)
  install_program(tilec bin compiler)
  install_program(libtilec ${private_folder} compiler)
endif()
if(TARGET python_package)
  install_program(python_package ${TILEC_PYTHON_DESTINATION} python)
  install(DIRECTORY python/tilec/ DESTINATION ${TILEC_PYTHON_DESTINATION} COMPONENT python PATTERN __pycache__ EXCLUDE)
endif()

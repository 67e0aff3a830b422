# A step of installing: copies to `folder` the shared libraries that `programs` and `libraries` need, other than the
# system's own. Each is one plain file, under the name by which it is loaded.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} LIBRARIES ${libraries} RESOLVED_DEPENDENCIES_VAR needed
     POST_EXCLUDE_REGEXES "^(/usr)?/lib(64)?/")
foreach(library IN LISTS needed)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH "${library}" original)
  file(INSTALL "${original}" DESTINATION "${folder}" TYPE FILE RENAME "${name}")
  if(CMAKE_INSTALL_DO_STRIP)
    execute_process(COMMAND "${strip}" --strip-unneeded "$ENV{DESTDIR}${folder}/${name}" COMMAND_ERROR_IS_FATAL ANY)
  endif()
endforeach()

# Writes OUTPUT, a C file that holds INPUTS, named from FOLDER, as the table that frontend/library.h declares.
set(arrays "")
set(rows "")
set(count 0)
foreach(input IN LISTS INPUTS)
  file(RELATIVE_PATH name "${FOLDER}" "${input}")
  file(READ "${input}" digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
  string(APPEND arrays "static const unsigned char text_${count}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${name}\", (const char *)text_${count}, sizeof text_${count} - 1},\n")
  math(EXPR count "${count} + 1")
endforeach()
file(WRITE "${OUTPUT}" "#include \"base/context.h\"\n\n${arrays}
const Source library_sources[] = {\n${rows}    {0},\n};
const int library_source_count = ${count};\n")

# What examples/generate needs beyond build.yml, for its tokenizer.
channels: [conda-forge]
dependencies:
  - pcre2=10.47

hearth_library(hearth_hub
  SOURCES backoff.cc cache.cc cached_models.cc client.cc download.cc gguf_choice.cc http.cc hub.cc
          listing.cc names.cc options.cc partial_blob.cc preview.cc progress.cc selection.cc url.cc
  PUBLIC hearth_base
  PRIVATE CURL::libcurl hearth_model)

#include "common/model/model.h"
#include "gateway/chat/text_model.h"
#include "tests/fuzz/harness.h"

// The input is a GGUF model.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace hearth;
  return try_input(data, size, [](std::string_view input, const std::filesystem::path& folder) {
    const std::filesystem::path path = folder / "model.gguf";
    write_input(path, input);
    read_some_rows(open_model({.path = path}));
    const Tokenizer tokenizer = load_text_model(path).tokenizer;
    tokenizer.decode(tokenizer.encode("the 12 cafés<|im_end|>\n"));
  });
}

#include "gateway/chat/jinja/template.h"

#include "gateway/chat/jinja/renderer.h"
#include "gateway/text/unicode.h"

namespace hearth::jinja {

Template::Template(std::string_view source) {
  if (source.size() > kMaxSourceBytes) bad_input("it is longer than {} bytes", kMaxSourceBytes);
  require_utf8(source, "it");
  size_t line = 1;
  try {
    Block root = parse(source, line);
    resolve_scopes(root, line);
    root_ = std::make_shared<Block>(std::move(root));
  } catch (const Error& error) {
    bad_input("line {}: {}", line, error.what());
  }
}

Text Template::render(const Members& variables, Budget budget) const {
  size_t line = 1;
  try {
    return Renderer(variables, budget, line).render(*root_);
  } catch (const Rejection&) {
    throw;
  } catch (const Error& error) {
    bad_input("line {}: {}", line, error.what());
  }
}

}  // namespace hearth::jinja

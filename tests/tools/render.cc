// Renders chat templates for the tests. Each line of stdin is a JSON object with "template" and
// "variables". Each line of stdout has "text" and "input", the byte ranges that came from the
// variables; or "error", and whether the template "raised" it.

#include <iostream>

#include "common/base/json.h"
#include "gateway/chat/jinja/call.h"
#include "gateway/chat/jinja/json.h"
#include "gateway/chat/jinja/template.h"

namespace hearth::jinja {
namespace {

Json render_case(const std::string& line) {
  try {
    const Value request = read_json(line, "a case");
    const Text text = Template(request.members().at(0).second.text().view())
                          .render(request.members().at(1).second.members());
    Json ranges = Json::array();
    for (const Text::Range& range : text.input_ranges()) ranges.push_back({range.begin, range.end});
    return {{"text", text.view()}, {"input", ranges}};
  } catch (const Error& error) {
    return {{"error", error.what()}, {"raised", dynamic_cast<const Rejection*>(&error) != nullptr}};
  }
}

}  // namespace
}  // namespace hearth::jinja

int main() {
  try {
    for (std::string line; std::getline(std::cin, line);) {
      std::cout << hearth::jinja::render_case(line).dump(-1, ' ', true) << '\n';
    }
  } catch (const std::exception& exception) {
    std::cerr << exception.what() << '\n';
    return 1;
  }
}

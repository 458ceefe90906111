#pragma once

#include "gateway/cli/dialogue.h"
#include "gateway/cli/line_editor.h"
#include "gateway/cli/writer.h"

// Each returns at the end of the input.
namespace hearth {

// A turn that is refused loses nothing.
void chat_at_terminal(LineEditor& editor, Dialogue& dialogue, const AnswerWriter& writer);

// Each line of stdin is a turn, even one that looks like a command.
void chat_from_pipe(Dialogue& dialogue, const AnswerWriter& writer);

}  // namespace hearth

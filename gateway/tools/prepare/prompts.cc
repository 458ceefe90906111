#include "gateway/tools/prepare/prompts.h"

#include <array>

namespace hearth {

const SeedPrompt& seed_prompt(size_t number) {
  using enum TextKind;
  // A small model writes little that is like real code, so the first samples of it are long.
  static constexpr std::array<SeedPrompt, 40> kPrompts = {{
      {kProse, "The town's first bridge was built in 1847, after a flood had"},
      {kChat, "Explain how vaccines train the immune system."},
      {kCode, R"code(class Ledger:
    """Keeps the entries of one account.

    The following methods change it:

        - add() -- appends an entry
        - close() -- refuses further ones
    """

    def add(self, amount, note=None):
        if self._closed:
            raise ValueError("closed: %r" % self.name)
        for rule in self._rules:
)code"},
      {kProse, "= Alpine marmot =\n\nThe alpine marmot is a large ground squirrel that"},
      {kOtherLanguage, "Die Stadt liegt am Rhein und ist bekannt für"},
      {kProse, "Shares of the region's largest shipping firm fell on Tuesday after"},
      {kChat,
       "A train covers 210 km in 2.5 hours. How long does it need for 350 km? Show the steps."},
      {kCode, R"code(// Copyright (c) 2019 The Authors. See LICENSE.
#include <vector>

template <typename T>
class RingBuffer {
 public:
  bool push(const T& item) {
    if (size_ == items_.size()) return false;
    items_[(head_ + size_++) % items_.size()] = item;
    return true;
  }
)code"},
      {kProse, "She had not meant to open the letter, but the rain"},
      {kOtherLanguage, "La Révolution industrielle a transformé les campagnes, car"},
      {kProse, "Abstract. We report measurements of soil carbon at 42 sites, and"},
      {kChat, "Write a short, polite email that asks to move a meeting."},
      {kCode, R"code(/**
 * @param {Client} client
 * @returns {Promise<Order[]>}
 */
export async function fetchOrders(client, { page = 1 }) {
	const res = await client.get(`/api/v2/orders?page=${page}`);
	if (!res.ok) {
		throw new Error(res.statusText);
	}
)code"},
      {kProse, "The second album, released in 1994, was recorded in"},
      {kOtherLanguage, "El cambio climático afecta a la agricultura porque"},
      {kProse, "In the final match of the season, the visiting side"},
      {kChat, "What should I see on a weekend in Lisbon with a small budget?"},
      {kCode, "-- Monthly revenue by region\nSELECT"},
      {kProse, "The treaty of 1659 ended a war that had begun when"},
      {kOtherLanguage, "长城是中国古代的防御工程，"},
      {kProse, "Section 4. The tenant shall, within thirty days of"},
      {kChat, "Write a Python function that merges two sorted lists, and explain it."},
      {kCode, "#!/bin/bash\n# Rotate the logs.\nset -e\n"},
      {kProse, "I bought this kettle three months ago and honestly"},
      {kOtherLanguage, "Московский метрополитен был открыт в"},
      {kProse, "The cruiser was laid down in March 1911 and served with"},
      {kChat, "I keep putting off my work and feel bad about it. Any advice?"},
      {kCode, "use std::collections::HashMap;\n\nfn count_words("},
      {kProse, "The episode first aired in October 2009. Critics"},
      {kOtherLanguage, "A história do café no Brasil começa"},
      {kProse, "Ingredients\n- 2 onions\n- 300 g lentils\n-"},
      {kChat, "Compare renting and buying a home in a table."},
      {kCode, "{\n  \"name\": \"weather-station\",\n  \"sensors\": ["},
      {kProse, "The patient, a man of 58, came to the clinic with"},
      {kOtherLanguage, "日本の四季の中で、秋は"},
      {kProse, "Theorem 2. Every bounded sequence has a convergent subsequence.\nProof."},
      {kChat, "Write a poem about a lighthouse in winter."},
      {kCode, "<!DOCTYPE html>\n<html>\n<head>\n  <title>"},
      {kProse, "The storm formed off the coast on 12 September and"},
      {kOtherLanguage, "Il Rinascimento nacque a Firenze, dove"},
  }};
  return kPrompts[number % kPrompts.size()];
}

}  // namespace hearth

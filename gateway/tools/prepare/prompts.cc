#include "gateway/tools/prepare/prompts.h"

#include <array>

namespace hearth {

std::span<const SeedPrompt> seed_prompts() {
  static constexpr std::array<SeedPrompt, 40> kPrompts = {{
      {false, "The town's first bridge was built in 1847, after a flood had"},
      {true, "Explain how vaccines train the immune system."},
      {false, "import argparse\nimport json\n\n\ndef load_records(path):\n"},
      {false, "= Alpine marmot =\n\nThe alpine marmot is a large ground squirrel that"},
      {false, "Die Stadt liegt am Rhein und ist bekannt für"},
      {false, "Shares of the region's largest shipping firm fell on Tuesday after"},
      {true,
       "A train covers 210 km in 2.5 hours. How long does it need for 350 km? Show the steps."},
      {false, "#include <vector>\n\ntemplate <typename T>\nclass RingBuffer {\n"},
      {false, "She had not meant to open the letter, but the rain"},
      {false, "La Révolution industrielle a transformé les campagnes, car"},
      {false, "Abstract. We report measurements of soil carbon at 42 sites, and"},
      {true, "Write a short, polite email that asks to move a meeting."},
      {false, "export async function fetchOrders(client, { page = 1 }) {\n"},
      {false, "The second album, released in 1994, was recorded in"},
      {false, "El cambio climático afecta a la agricultura porque"},
      {false, "In the final match of the season, the visiting side"},
      {true, "What should I see on a weekend in Lisbon with a small budget?"},
      {false, "-- Monthly revenue by region\nSELECT"},
      {false, "The treaty of 1659 ended a war that had begun when"},
      {false, "长城是中国古代的防御工程，"},
      {false, "Section 4. The tenant shall, within thirty days of"},
      {true, "Write a Python function that merges two sorted lists, and explain it."},
      {false, "#!/bin/bash\n# Rotate the logs.\nset -e\n"},
      {false, "I bought this kettle three months ago and honestly"},
      {false, "Московский метрополитен был открыт в"},
      {false, "The cruiser was laid down in March 1911 and served with"},
      {true, "I keep putting off my work and feel bad about it. Any advice?"},
      {false, "use std::collections::HashMap;\n\nfn count_words("},
      {false, "The episode first aired in October 2009. Critics"},
      {false, "A história do café no Brasil começa"},
      {false, "Ingredients\n- 2 onions\n- 300 g lentils\n-"},
      {true, "Compare renting and buying a home in a table."},
      {false, "{\n  \"name\": \"weather-station\",\n  \"sensors\": ["},
      {false, "The patient, a man of 58, came to the clinic with"},
      {false, "日本の四季の中で、秋は"},
      {false, "Theorem 2. Every bounded sequence has a convergent subsequence.\nProof."},
      {true, "Write a poem about a lighthouse in winter."},
      {false, "<!DOCTYPE html>\n<html>\n<head>\n  <title>"},
      {false, "The storm formed off the coast on 12 September and"},
      {false, "Il Rinascimento nacque a Firenze, dove"},
  }};
  return kPrompts;
}

}  // namespace hearth

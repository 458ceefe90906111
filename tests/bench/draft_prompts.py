"""Five prompts of each kind of text that drafts are timed on. They are model-written."""

PROGRAMS = {
    "Rename `items` to `orders`": """
def total_price(items, tax_rate):
    subtotal = 0
    for item in items:
        if item.quantity <= 0:
            raise ValueError("the quantity must be positive")
        subtotal += item.price * item.quantity
    if len(items) > 10:
        subtotal *= 0.95
    return round(subtotal * (1 + tax_rate), 2)
""",
    "Add type hints": """
def merge_ranges(ranges):
    merged = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged
""",
    "Replace each `var` with `let`": """
function countWords(text) {
  var counts = {};
  var words = text.toLowerCase().split(" ");
  for (var i = 0; i < words.length; i++) {
    var word = words[i].trim();
    counts[word] = (counts[word] || 0) + 1;
  }
  return counts;
}
""",
    "Change the default timeout to 30": """
class Client:
    def __init__(self, host, port=8080, timeout=5):
        self.host = host
        self.port = port
        self.timeout = timeout

    def get(self, path):
        url = f"http://{self.host}:{self.port}/{path}"
        response = requests.get(url, timeout=self.timeout)
        response.raise_for_status()
        return response.json()
""",
    "Fix the loop that reads past the array's end": """
int largest_gap(const int *values, int count) {
    int best = 0;
    for (int i = 1; i <= count; i++) {
        int gap = values[i] - values[i - 1];
        if (gap < 0) {
            gap = -gap;
        }
        if (gap > best) {
            best = gap;
        }
    }
    return best;
}
""",
}

PROMPTS = {
    "editing code": [
        f"{task} in this code, and give all of it again.\n```{code}```"
        for task, code in PROGRAMS.items()
    ],
    "writing code": [
        "Write a Python function that finds a value in a sorted list by binary search.",
        "Write a Python class for a stack, with push, pop, peek and is_empty.",
        "Write a JavaScript function that checks whether a string is a palindrome.",
        "Write a C function that reverses a singly linked list.",
        "Write a Python function that reads a CSV file and returns the mean of each column.",
    ],
    "explaining": [
        "Explain why the sky is blue.",
        "How does a vaccine train the immune system?",
        "Explain how interest rates affect inflation.",
        "What is the difference between a process and a thread?",
        "Explain what causes the tides.",
    ],
    "a story": [
        "Write a story about a lighthouse keeper who finds a message in a bottle.",
        "Tell a story about a robot that learns to paint.",
        "Write a story about two sisters who open a bakery.",
        "Tell a bedtime story about a fox that is afraid of the dark.",
        "Write a story that begins on the last train of the night.",
    ],
}

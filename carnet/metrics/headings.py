"""What tables and plots call each score, in the order in which they show them."""

HEADINGS = {
    "accuracy": "Accuracy",
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "object_words": "Objects",
}

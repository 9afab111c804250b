chair:  # hallucinated objects
  name: chair
  annotations: null  # COCO's instances_*.json, or a list; null looks beside the data
  synonyms: null  # a file like the authors' synonyms.txt; null is carnet's own list

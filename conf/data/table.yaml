defaults: [common, _self_]

name: table
root: dataset  # searched for metadata.jsonl, captions.csv and the like when captions is null
captions: null  # a CSV, TSV, JSON Lines or JSON file
images: null  # the folder that the file names start from; null is the caption file's folder

# Needed only where a column has an unusual name.
image_column: null
caption_column: null
id_column: null
split_column: null

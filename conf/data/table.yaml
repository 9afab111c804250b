defaults: [common, _self_]

name: table
tokenizer: subwords  # so that captions come out as they were written

# Each of the three paths may be a list, and the first two may be globs.
root: dataset  # searched for metadata files, Parquet shards or text files beside the pictures
captions: null  # a CSV, TSV, JSON, JSON Lines, Parquet or Excel file
images: null  # the folder that the file names start from; null looks near the caption file

# Needed only where a column has an unusual name.
image_column: null
caption_column: null
id_column: null
split_column: null
group_column: null  # images that share its value, such as a patient, stay in one split

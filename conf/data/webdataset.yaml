defaults: [common, _self_]

name: webdataset
tokenizer: subwords  # so that captions come out as they were written

root: dataset  # a folder of uncompressed .tar shards, one shard, a glob or a list

# Keys of each sample's .json member, needed only where one has an unusual name.
caption_column: null  # null takes the .txt member
id_column: null
split_column: null
group_column: null

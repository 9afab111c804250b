# The keys that every data set has.
encoding: utf-8
conventions: true  # false takes markers, flags, list cells, split folders and groups as plain data
merge_copies: true  # where splits are drawn, identical files are one image with all their captions
splits: [0.6, 0.3, 0.1]  # train, val and test, for images that have no split of their own
split_seed: 0
max_bad_fraction: 0.01  # of the captions; more than this refuses the run
tokenizer: words  # or subwords, or characters
min_word_count: 5  # the uses that a word, or a subword, needs to get a token
max_caption_length: 40  # words per sentence; longer ones are cut, for training only
paragraphs: false
max_sentences: 6  # per paragraph, for training only
join_captions: false  # make one paragraph of each image's captions
workers: null  # loader processes; null is 0 on the CPU and 4 on an accelerator

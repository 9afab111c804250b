defaults: [common, _self_]

name: demo
scenes: 1500
splits: [0.8, 0.1, 0.1]
min_word_count: 1

defaults: [common, _self_]

name: flickr8k
root: dataset  # the two official archives unpacked, or Kaggle's Images/ and captions.txt
captions: null  # other captions for the same photographs and splits, such as a translation
download: false  # fetch the official archives (1.1 GB) into root, unless the data is there

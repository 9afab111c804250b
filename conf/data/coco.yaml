defaults: [common, _self_]

name: coco
root: dataset  # annotations/, train2017/ and val2017/, or the same for 2014
year: null  # 2014 or 2017; null takes the latest under root
captions: null  # one file in this layout, instead of the official two
images: null  # the folder that its file names start from, or the one above train2017/
download: false  # fetch the official archives (about 20 GB) into root, unless the data is there
splits: [0.9, 0.05, 0.05]  # train is COCO's own; its val goes half to val and half to test

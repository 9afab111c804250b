defaults: [common, _self_]

name: stanford_paragraphs
root: dataset  # paragraphs_v1.json and the three *_split.json files
images: null  # a folder of <id>.jpg, or the one above VG_100K/ and VG_100K_2/; null is root/images
download: false  # fetch the missing images from the addresses in paragraphs_v1.json
paragraphs: true
min_word_count: 2

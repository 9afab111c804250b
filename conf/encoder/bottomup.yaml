name: bottomup
root: ???  # a tsv file, a folder of them, or a NAME_att folder

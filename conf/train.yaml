defaults:
  - command
  - _self_
  - data: demo
  - encoder: resnet50
  - head: pooled
  - attention: none
  - decoder: vHCAttention
  - objective: cross_entropy
  - optimizer: adamw
  - search: beam
  - trainer: default
  - logger: tensorboard
  - callbacks: none
  - metrics: null
  - experiment: null

hidden_dim: 512
encoder_dim: ${hidden_dim}
attention_dim: ${hidden_dim}
embedding_dim: ${vector_width:${word_vectors},${hidden_dim}}
lr: 0.002
batch_size: 32  # images per device, each with its captions
seed: 0
metrics: {}  # more scores, as in metrics=[clip,chair]
monitor: val/accuracy  # chooses best.ckpt
patience: 5  # stop after this many epochs without a better one; null never stops early

finetune:
  blocks: 0  # how many of the backbone's last blocks learn
  from_epoch: 1
  lr: 0.0001

augment:
  crop: false  # a random crop; needs encoder.resize
  flip: 0.0  # the chance of mirroring
  transforms: {}  # add one with +augment.transforms.NAME._target_=module.Class

captions_per_image: null  # draw this many each epoch; null is all
sentence_case: false  # learn each caption with a capital first, and a full stop last
word_vectors: null  # a fastText or GloVe text file
freeze_word_vectors: false

search:
  beam_size: 3
  n_best: 1  # captions per image
  prefix: ""  # every caption begins with this text
  ban: []  # words or phrases that no caption holds
  require: []  # words or phrases that every caption holds
  groups: 0  # of beams, in diverse search; 0 is one for each beam
  diversity_penalty: 0.5  # taken from a token for each earlier group's beam that chose it
  length_penalty: 0.5  # scores are divided by length to this power
  min_length: 1  # words per sentence
  max_length: 30
  trigram_penalty: 0.0  # taken from a word's log-probability per earlier use of its trigram
  sentences: 0  # in a paragraph; 0 lets the model choose
  max_sentences: 6
  temperature: 1.0
  top_k: 0  # 0 is all
  top_p: 1.0
  seed: 0
  samples: 64  # that vote, in consensus; 0 lets the beams vote
  rerank: 0.0  # the weight of SigLIP's image-text cosine, in consensus
  rerank_margin: 0.0  # skip captions that need a larger lead in cosine to win; 0 skips none
  int8: true  # the decoder multiplies in 8-bit integers on an x86 processor, which is faster

resume: null  # a run's or a sweep's folder to continue
init_from: null  # a checkpoint whose weights start a new run
trust: false  # consent to a checkpoint's components from outside carnet
accelerate: true  # false is plain PyTorch: no oneDNN kernels and no CUDA graphs
checkpoint_minutes: 30  # also save within an epoch, this often
score_test: true
meteor: false

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  help:
    header: |
      Train a captioner.

        python train.py decoder=vHC
        python train.py data=flickr8k data.root=DIR decoder=vHCAttention
        python train.py -m hidden_dim=256,512
        python train.py resume=RUN_DIR

      == Groups (choose with group=option) ==
      $APP_CONFIG_GROUPS

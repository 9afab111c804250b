clip:  # CLIPScore and RefCLIPScore
  name: clip
  weights: timm/vit_base_patch32_clip_224.openai  # the paper's: OpenAI's ViT-B/32, for OpenCLIP
  prompt: A photo depicts

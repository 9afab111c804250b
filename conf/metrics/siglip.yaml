siglip:  # CLIPScore's formulas with SigLIP, which also reads other languages
  name: siglip
  weights: google/siglip2-base-patch16-224
  prompt: ""

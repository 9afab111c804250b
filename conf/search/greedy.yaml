method: beam
beam_size: 1

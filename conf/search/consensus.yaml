method: consensus
beam_size: 8
temperature: 0.8

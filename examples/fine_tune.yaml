# halftape train --config examples/fine_tune.yaml pretrained=openai-community/gpt2 data=book.txt out=book-gpt2
pretrained: ???
data: ???
out: ???

steps: 200
batch: 2
seq: 256
accumulate: 4
recompute: all
save_every: 50

model:
  dropout: 0.1
optimizer:
  _target_: halftape.optim.AdamW
  lr: 5e-5
  weight_decay: 0.01
schedule:
  _target_: halftape.optim.warmup_cosine
  warmup_steps: 10
  total_steps: ${steps}

# Gives the learner and the tagger an NVIDIA GPU: add COMPOSE_FILE=compose.yaml:gpu.yaml to .env.
x-gpu: &gpu
  image: finer:node-gpu
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  learner:
    <<: *gpu
    build: {target: node-gpu}
    environment:
      FINER_NODE_LEARNER__DEVICE: cuda
      FINER_NODE_TAGGER__DEVICE: cuda
  tagger:
    <<: *gpu
    environment:
      FINER_TAGGER_DEVICE: cuda

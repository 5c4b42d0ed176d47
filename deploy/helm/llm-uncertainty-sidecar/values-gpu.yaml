# Workers that resample on a GPU each. Name the model that your app runs.
config: |
  [[backends]]
  kind = "transformers"
  models = ["HuggingFaceTB/SmolLM2-360M-Instruct"]
  model = "HuggingFaceTB/SmolLM2-360M-Instruct"
  device = "cuda"

  [resample]
  tokens_per_hour = 20_000_000

worker:
  cuda: true
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {memory: 16Gi, nvidia.com/gpu: 1}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

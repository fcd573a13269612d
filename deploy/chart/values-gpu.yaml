# One NVIDIA GPU a pod. The cluster needs NVIDIA's device plugin, and the image is the CUDA one.
image:
  suffix: -cuda

device: gpu

resources:
  requests:
    cpu: 4
    memory: 8Gi
  limits:
    memory: 8Gi
    nvidia.com/gpu: 1

tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule

# An extra pod would wait for ever in a cluster with no spare GPU.
rollingUpdate:
  maxSurge: 0
  maxUnavailable: 1

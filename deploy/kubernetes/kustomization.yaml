apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [coordinator.yaml, agent.yaml]
# Point this at the image that you built from deploy/Dockerfile.
images:
  - { name: regatta, newName: regatta, newTag: 0.2.0 }

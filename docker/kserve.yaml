# kubectl apply -f docker/kserve.yaml, then name `runtime: tensord` in an InferenceService.
# Set the image to one that your cluster can pull.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensord
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: tflite, autoSelect: true}
    - {name: circle, autoSelect: true}
    # KServe's stock Triton runtime already claims ONNX.
    - {name: onnx, autoSelect: false}
  protocolVersions: [v2, v1, grpc-v2]
  containers:
    - name: kserve-container
      image: tensord:0.1.0
      args: [serve, /mnt/models, "--name={{.Name}}", --port=8080, --drain-delay=5, --log-format=json]
      # An InferenceService chooses gRPC by naming this port; docs/deployment.md shows how.
      env:
        - {name: TENSORD_GRPC_PORT, value: "8001"}
      resources:
        requests: {cpu: "1", memory: 1Gi}
        limits: {cpu: "1", memory: 1Gi}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}

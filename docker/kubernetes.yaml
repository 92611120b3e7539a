# kubectl apply -f docker/kubernetes.yaml
# Set the image to one that your cluster can pull. It serves the demo until /models is mounted.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensord
  labels: {app.kubernetes.io/name: tensord}
spec:
  # No `replicas`: the autoscaler owns it.
  selector:
    matchLabels: {app.kubernetes.io/name: tensord}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tensord}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # A Service named tensord would otherwise add TENSORD_PORT=tcp://... to the environment.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than the drain delay and the grace period together.
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tensord}
      containers:
        - name: tensord
          image: tensord:0.1.0
          args: [serve, --drain-delay=5, --grace-period=30, --log-format=json]
          env:
            - {name: TENSORD_GRPC_PORT, value: "8001"}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          # The worker pool follows the CPU limit.
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "2", memory: 1Gi}
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          # volumeMounts:
          #   - {name: models, mountPath: /models, readOnly: true}
          #   - {name: cache, mountPath: /cache}  # For hf: models that are not in the image.
      # volumes:
      #   - name: models
      #     persistentVolumeClaim: {claimName: models, readOnly: true}
      #   - {name: cache, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: tensord
  labels: {app.kubernetes.io/name: tensord}
spec:
  selector: {app.kubernetes.io/name: tensord}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tensord
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tensord}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tensord
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tensord}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}

# Two members. The ConfigMap `shop` holds shop.yaml, with `listen: 0.0.0.0:9464` and `state_dir: /state`,
# and the Secret `shop` holds the variables that it reads.
apiVersion: apps/v1
kind: Deployment
metadata: { name: sluicegate-shop }
spec:
  replicas: 2
  selector:
    matchLabels: { app: sluicegate-shop }
  template:
    metadata:
      labels: { app: sluicegate-shop }
    spec:
      containers:
        - name: member
          image: sluicegate # built from the Dockerfile
          args: [run, /topology/shop.yaml, --on-stop, wait, --log-format, json]
          envFrom: [{ secretRef: { name: shop } }]
          ports: [{ name: metrics, containerPort: 9464 }]
          # No readiness probe: a stopped task is not ready, and its console is then needed most.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext: { runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
          volumeMounts:
            - { name: topology, mountPath: /topology }
            - { name: state, mountPath: /state }
      volumes:
        - { name: topology, configMap: { name: shop } }
        - { name: state, emptyDir: {} }

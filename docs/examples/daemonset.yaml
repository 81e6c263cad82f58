# Records every pod of each node, without writing to any. docs/clusters.md says how to make the image.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: xtop
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: xtop }
  template:
    metadata:
      labels: { app.kubernetes.io/name: xtop }
    spec:
      hostPID: true
      automountServiceAccountToken: false
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: xtop
          image: registry.example.com/xtop
          command:
            - xtop
            - record
            - --cgroup=/sys/fs/cgroup/kubepods.slice # kubepods, under the kubelet's cgroupfs driver
            - --no-inject
            - --output=/recordings/node.xtop # one name for every pod that runs here, so that they share the limit
            - --rotate=10m
            - --max-size=1G
            - --metrics=0.0.0.0:9464
            # - --otlp=http://collector.monitoring:4318
          env:
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - { name: XTOP_OTLP_HEADERS, valueFrom: { secretKeyRef: { name: xtop, key: otlp-headers, optional: true } } }
          ports:
            - { name: metrics, containerPort: 9464 }
          securityContext:
            privileged: true # for eBPF, and to read other containers' processes
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: recordings, mountPath: /recordings }
      volumes:
        - name: recordings
          hostPath: { path: /var/lib/xtop, type: DirectoryOrCreate }

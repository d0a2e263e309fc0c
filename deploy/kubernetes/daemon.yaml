apiVersion: v1
kind: Namespace
metadata:
  name: clutch
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata: {name: clutchd, namespace: clutch}
data:
  clutchd.toml: |
    [daemon]
    metrics_listen = "0.0.0.0:9461"
    # In a rollout, the next daemon takes over the jobs. One that cannot be paused is waited for.
    pause_on_stop = true
    drain_time = "24h"
    # A pod chooses its own groups, so none of them makes it an administrator.
    admin_group = ""
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: clutchd, namespace: clutch}
spec:
  selector:
    matchLabels: {app: clutchd}
  template:
    metadata:
      labels: {app: clutchd}
    spec:
      nodeSelector:
        clutch.example/gpu: "true"
      # The kernel keeps its accounts of GPU memory by the node's process ids.
      hostPID: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      # An hour more than drain_time, for paused jobs to reach the disk.
      terminationGracePeriodSeconds: 90000
      initContainers:
        - name: publish-client
          image: clutch:0.1.0
          command: [/usr/share/clutch/publish-client, /usr/lib/clutch/libclutch_icd.so, /host/client, /host/cdi]
          volumeMounts:
            - {name: client, mountPath: /host/client}
            - {name: cdi, mountPath: /host/cdi}
      containers:
        - name: clutchd
          image: clutch:0.1.0
          args: [--listen, "0.0.0.0:7461", --kubelet, /var/lib/kubelet]
          # For the device nodes, and to build each worker's sandbox.
          securityContext: {privileged: true}
          ports:
            - {name: tls, containerPort: 7461}
            - {name: metrics, containerPort: 9461}
          # The kubelet's gRPC probe has no client certificate, so these use the unix socket.
          startupProbe:
            exec: {command: [test, -S, /run/clutch/clutch.sock]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            exec: {command: [sh, -c, "clutch devices --server unix:/run/clutch/clutch.sock | grep -q ready"]}
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [clutch, ps]}
            timeoutSeconds: 15
            periodSeconds: 30
          volumeMounts:
            # The daemon tells the kubelet of paths in this one, so it must be the same on the node.
            - {name: socket, mountPath: /run/clutch}
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources}
            - {name: state, mountPath: /var/lib/clutch}
            - {name: config, mountPath: /etc/clutch, readOnly: true}
      volumes:
        - {name: socket, hostPath: {path: /run/clutch, type: DirectoryOrCreate}}
        - {name: plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        - {name: pod-resources, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/clutch, type: DirectoryOrCreate}}
        - {name: client, hostPath: {path: /opt/clutch/client, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: clutchd}}
---
# Headless: a job, and a credential, belong to one node's daemon.
apiVersion: v1
kind: Service
metadata: {name: clutchd, namespace: clutch}
spec:
  clusterIP: None
  selector: {app: clutchd}
  ports:
    - {name: tls, port: 7461}
    - {name: metrics, port: 9461}

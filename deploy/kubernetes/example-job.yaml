apiVersion: batch/v1
kind: Job
metadata: {name: clutch-example}
spec:
  template:
    metadata:
      annotations:
        # The container runtime must honour this annotation; see docs/deployment.md.
        cdi.k8s.io/clutch: clutch.example/gpu=shared
    spec:
      restartPolicy: Never
      nodeSelector:
        clutch.example/gpu: "true"
      securityContext:
        # The user id is the tenant. Root would be the daemon's administrator.
        runAsNonRoot: true
        runAsUser: 20001
      containers:
        - name: bench
          image: clutch:0.1.0
          command: [clutch, bench]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

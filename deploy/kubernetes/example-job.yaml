apiVersion: batch/v1
kind: Job
metadata: {name: clutch-example}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: bench
          image: clutch:0.1.0
          command: [clutch, bench, --max-size, 1MiB]
          resources:
            limits:
              # GiB of a GPU's memory, and as large a part of its time.
              clutch.example/gpu-gib: 1
          securityContext:
            runAsNonRoot: true
            runAsUser: 20001
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

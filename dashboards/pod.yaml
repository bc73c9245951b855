# Trains under APEX in a pod that serves its own metrics:  kubectl apply -f dashboards/pod.yaml
#
# NOT RUN ON KUBERNETES. The tests run its command on the simulator.
apiVersion: v1
kind: Pod
metadata:
  name: train
  annotations:
    # A convention: your Prometheus's pod discovery must look for these.
    prometheus.io/scrape: "true"
    prometheus.io/port: "9739"
spec:
  restartPolicy: Never
  containers:
    - name: train
      image: your-training-image # with APEX installed in it
      command: [apex, run, --metrics-host, $(POD_IP), --metrics-port, "9739", --]
      args: [torchrun, --standalone, --nproc-per-node, "2", train.py]
      env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        # The job_id label. Give every pod of one job the same value.
        - name: APEX_JOB
          value: train
      ports:
        - name: metrics
          containerPort: 9739
      resources:
        limits:
          nvidia.com/gpu: 2
      volumeMounts:
        - name: shared-memory
          mountPath: /dev/shm
  volumes:
    # For NCCL and data loaders. APEX needs only 2.5 MiB of it for each process.
    - name: shared-memory
      emptyDir:
        medium: Memory

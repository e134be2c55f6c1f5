# One job on a cluster of its own, which the Dask operator starts and removes.
# The operator sets DASK_SCHEDULER_ADDRESS in the job and the workers. It does not retry:
# delete the DaskJob and apply it again, and the job resumes.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: l1dist
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: job
          image: &image registry.example.com/l1dist:1.3.0
          command: [l1dist, run, /jobs/nightly.toml]
          env:
            # Workers may have to wait for a node and pull the image.
            - {name: DASK_L1DIST__TIMEOUT, value: 300s}
          resources:
            limits: {cpu: "1", memory: 4Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: jobs, mountPath: /jobs}
      volumes: &volumes
        - name: jobs
          persistentVolumeClaim: {claimName: l1dist-jobs}
  cluster:
    spec:
      worker:
        # One single-thread process a core: the neighbour search uses one thread a process.
        replicas: 8
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: worker
              image: *image
              command: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 4GiB]
              resources:
                limits: {cpu: "1", memory: 4608Mi}
              securityContext: *container-security
              volumeMounts: *mounts
          volumes: *volumes
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
              resources:
                limits: {cpu: "1", memory: 2Gi}
              securityContext: *container-security
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: l1dist
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
---
# A Dask port runs any code that is sent to it, so only the job's own pods and the operator may
# connect. To scrape /metrics, add a rule that lets Prometheus reach port 8787.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: l1dist
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: l1dist}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: l1dist}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}

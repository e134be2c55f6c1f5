# The nightly job in one pod, on l1dist's embedded cluster. It needs no operator.
# To use a standing Dask cluster instead, set DASK_SCHEDULER_ADDRESS and shrink the resources.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: l1dist-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 4
      # Ends before midnight UTC, so that every retry has the same {date} and resumes.
      activeDeadlineSeconds: 72000
      podFailurePolicy:
        # The first rule that matches decides. Count retries, up to backoffLimit.
        rules:
          - action: Count
            onPodConditions:
              - type: DisruptionTarget
                status: "True"
          - action: FailJob
            onExitCodes:
              containerName: l1dist
              operator: NotIn
              values: [75, 130, 143]
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: l1dist
              image: registry.example.com/l1dist:1.3.0
              command: [l1dist, run, /jobs/nightly.toml]
              resources:
                limits: {cpu: "4", memory: 16Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: jobs, mountPath: /jobs}
          volumes:
            - name: jobs
              persistentVolumeClaim: {claimName: l1dist-jobs}

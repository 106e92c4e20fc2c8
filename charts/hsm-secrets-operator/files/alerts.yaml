groups:
  - name: hsm-secrets-operator
    rules:
      - alert: HSMNoLeader
        expr: absent(hsm_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No manager is leading, or none is scraped.
          description: Secrets keep their values but follow no change. Run `kubectl hsm doctor`.
      - alert: HSMStoreUnavailable
        expr: hsm_store_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No token serves HSMDevice {{ $labels.device }}.
          description: Secrets keep their values but follow no change. Run `kubectl hsm doctor`.
      - alert: HSMTokenNotReady
        expr: max by (device, serial) (hsm_token_state{state!="Ready"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Token {{ $labels.serial }} of {{ $labels.device }} is not ready.
          description: Run `kubectl hsm devices` for the cause and the fix.
      - alert: HSMTokenDamaged
        expr: hsm_token_damaged_pages > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Token {{ $labels.serial }} has damaged pages that no mirror has healed.
          description: Run `kubectl hsm devices check {{ $labels.serial }}`.
      - alert: HSMTokenAlmostFull
        expr: hsm_token_used_bytes / (hsm_token_used_bytes + hsm_token_free_bytes) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Token {{ $labels.serial }} is {{ $value | humanizePercentage }} full.
          description: Delete secrets that are no longer needed, then run `kubectl hsm purge`.
      - alert: HSMSecretsWithOneCopy
        expr: hsm_store_single_copy_secrets > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} secrets of {{ $labels.device }} are on one reachable token only."
          description: Plug in or approve another token, and set spec.backup on the HSMDevice.
      - alert: HSMStoreUnprotected
        expr: hsm_store_unprotected == 1
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: The store of {{ $labels.device }} has one copy and no automatic backup.
          description: Attach a second token, or set spec.backup on the HSMDevice.
      - alert: HSMBackupFailing
        expr: hsm_backup_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The store of {{ $labels.device }} cannot be backed up.
          description: Run `kubectl hsm doctor` for the cause, and the time of the last backup.
      - alert: HSMWriteConflict
        expr: hsm_store_conflicts > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Writes to {{ $labels.device }} did not see each other, and the losers were kept.
          description: Review them with `kubectl hsm list _conflicts/`, then delete them.
      - alert: HSMResourcesFailing
        expr: hsm_actors{healthy="false", kind=~"secret|push|replica|fan-out|service"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} resources of kind {{ $labels.kind }} are failing."
          description: Run `kubectl hsm actors --unhealthy`.
      - alert: HSMCertificateExpiring
        expr: max by (certificate) (hsm_certificate_renewal_overdue) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate {{ $labels.certificate }} is near its end, and has not been renewed.
          description: Run `kubectl hsm doctor` for the date and the fix.
      - alert: HSMCertificateExpired
        expr: min by (certificate) (hsm_certificate_expiry_timestamp_seconds) < time()
        labels: {severity: critical}
        annotations:
          summary: The certificate {{ $labels.certificate }} has expired.
          description: New connections that depend on it fail. Run `kubectl hsm doctor` for the fix.
      - alert: HSMStoredCertificateExpiring
        expr: max by (device) (hsm_store_expiring_certificates) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} certificates in the store of {{ $labels.device }} have expired, or soon will."
          description: Run `kubectl hsm list --expiring 14d`, and store renewed ones or delete them.
      - alert: HSMNamespacesFailing
        expr: max_over_time(hsm_failing_namespaces[2m]) > 0 or hsm_allowance_used_ratio > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A namespace is not served, or the manager's memory is so full that one is about to be suspended.
          description: Run `kubectl hsm doctor`. If it names no namespace, raise the manager's memory limit.
      - alert: HSMActorsRestarting
        expr: increase(hsm_actor_restarts_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Actors of kind {{ $labels.kind }} keep restarting.
          description: Run `kubectl hsm actors` for their last error.
      - alert: HSMActorStuck
        expr: hsm_actor_busy_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: An actor of kind {{ $labels.kind }} has been in one step for {{ $value | humanizeDuration }}.
          description: Find it with `kubectl hsm actors`, and restart it with `--restart`.
      - alert: HSMWatchStale
        expr: hsm_watch_stale_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: The watch on {{ $labels.kind }} has been failing for {{ $value | humanizeDuration }}.
          description: Changes to that kind go unseen. Check the API server and the manager's RBAC.

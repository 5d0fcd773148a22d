# After a kill, the same command resumes.
rerun-incomplete: true
# Jobs are similar, so solving for the optimal order would only delay them.
scheduler: greedy
# Not `code`, which reruns a job whose script has a new mtime. Each rule's fingerprint covers its code.
rerun-triggers: [mtime, params, input, software-env]

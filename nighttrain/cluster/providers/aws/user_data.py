"""The script with which an instance arranges its own end. It goes to EC2 as user data, and nowhere else."""

import email
import math
from datetime import datetime
from email.message import Message
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

from nighttrain.cluster.providers.aws.node_setup import NODE_FOLDER

MAX_BYTES = 16 << 10

# The guard passes only on a machine that was booted with this very user data, so not even on an orchestrator that is
# itself an EC2 instance. The key comes last: a node without a timer admits nobody, and so never gets any work.
_SCRIPT = """\
#!/bin/sh
set -eu
grep -qs 'nighttrain-cluster-{cluster_id}' /var/lib/cloud/instance/user-data.txt || exit 1

timer=/var/lib/cloud/scripts/per-boot/nighttrain-expiry
mkdir -p "${{timer%/*}}"
cat >"$timer" <<'END'
#!/bin/sh
grep -qs 'nighttrain-cluster-{cluster_id}' /var/lib/cloud/instance/user-data.txt || exit 0
minutes=$(( ({expiry} - $(date +%s) + 59) / 60 ))
[ "$minutes" -gt 0 ] || minutes=0
shutdown -h "+$minutes"
END
chmod 700 "$timer"
"$timer"

install -d -o {user} {folder}
install -d -o {user} -m 700 ~{user}/.ssh
echo '{public_key}' >>~{user}/.ssh/authorized_keys
chown {user} ~{user}/.ssh/authorized_keys
chmod 600 ~{user}/.ssh/authorized_keys
"""


def user_data(cluster_id: str, expires_at: datetime, user: str, public_key: str, theirs: str | None = None) -> str:
    """cloud-init runs the parts in order, so the cluster file's own script cannot keep the timer from being set."""
    expiry = math.ceil(expires_at.timestamp())
    ours = _SCRIPT.format(cluster_id=cluster_id, expiry=expiry, user=user, public_key=public_key, folder=NODE_FOLDER)
    if not theirs:
        return ours
    return MIMEMultipart(_subparts=[MIMEText(ours, "x-shellscript", "us-ascii"), _part(theirs)]).as_string()


def _part(text: str) -> Message:
    if text.lower().startswith(("content-type:", "mime-version:")):
        return email.message_from_string(text)
    return MIMEText(text, "plain", "utf-8")  # cloud-init tells a plain part's kind from its first line

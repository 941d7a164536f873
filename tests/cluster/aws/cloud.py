"""moto's server on loopback, with a network of loopback addresses only. It records, and refuses on request."""

import contextlib
import io
import threading
from urllib.parse import parse_qsl

import boto3
from moto.ec2.models import ec2_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

REGION = "us-west-2"
ACCOUNT = "123456789012"

NO_CAPACITY = ("InsufficientInstanceCapacity", "We currently do not have sufficient capacity in that zone.")
QUOTA = ("VcpuLimitExceeded", "You have requested more vCPU capacity than your current vCPU limit of 8 allows.")
DENIED = ("UnauthorizedOperation", "You are not authorized. Encoded authorization failure message: c2VjcmV0")
OUTAGE = ("Unavailable", "The server is overloaded.")


class Cloud:
    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.reset()

    def reset(self):
        self.requests = []
        """Those of the code under test, as dicts of their parameters. The tests' own client goes unseen."""
        self.before = lambda request: None
        """Replace this. It returns None to let a request through, or the code and message of an error."""
        self.after = lambda request: None
        """Replace this. It runs once a request has taken effect, and before its answer is sent."""

    def refuse(self, action, error, **having):
        self.before = lambda request: error if {"Action": action, **having}.items() <= request.items() else None

    def calls(self, action):
        return [request for request in self.requests if request["Action"] == action and "DryRun" not in request]

    def watched(self, environ, start_response):
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        environ["wsgi.input"] = io.BytesIO(body)
        self.requests.append(request := dict(parse_qsl(body.decode())))
        # Ray's launcher can do without the list of every instance type, which takes moto many seconds.
        error = DENIED if request.keys() == {"Action", "Version"} and "Types" in request["Action"] else None
        if error := error or self.before(request):
            start_response("400 Refused", [("Content-Type", "text/xml")])
            details = "<Code>{}</Code><Message>{}</Message>".format(*error)
            return [f"<Response><Errors><Error>{details}</Error></Errors></Response>".encode()]
        answer = list(self._moto(environ, start_response))
        self.after(request)
        return answer

    def furnish(self, endpoint, blocks):
        """What a user has before their first launch."""
        session = boto3.Session(region_name=REGION)
        self.ec2 = ec2 = session.client("ec2", endpoint_url=endpoint)
        self.vpc = ec2.create_vpc(CidrBlock=blocks[0])["Vpc"]["VpcId"]
        self.subnet, self.subnet_in_d = (
            ec2.create_subnet(VpcId=self.vpc, CidrBlock=block, AvailabilityZone=REGION + zone)["Subnet"]["SubnetId"]
            for block, zone in zip(blocks[1:], "ad", strict=True)
        )
        self.security_group = self.new_security_group("nodes")
        self.image = ec2.describe_images(Filters=[{"Name": "name", "Values": ["*ubuntu*"]}])["Images"][0]["ImageId"]
        iam = session.client("iam", endpoint_url=endpoint)
        for profile in ("head", "worker", "ray-autoscaler-v1"):
            iam.create_instance_profile(InstanceProfileName=profile)

    def new_security_group(self, name, *rules, admits_itself=True):
        group = self.ec2.create_security_group(GroupName=name, Description=name, VpcId=self.vpc)["GroupId"]
        own = [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}] if admits_itself else []
        self.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[*own, *rules])
        return group

    def start(self, tags, **request):
        request = {"ImageId": self.image, "InstanceType": "m5.large", "SubnetId": self.subnet, **request}
        specification = {"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
        reply = self.ec2.run_instances(MinCount=1, MaxCount=1, TagSpecifications=[specification], **request)
        return reply["Instances"][0]["InstanceId"]

    def alive(self):
        """By id, with their tags as a dict."""
        filters = [{"Name": "instance-state-name", "Values": ["pending", "running", "stopping", "stopped"]}]
        return {
            instance["InstanceId"]: instance | {"Tags": {tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])}}
            for reservation in self.ec2.describe_instances(Filters=filters)["Reservations"]
            for instance in reservation["Instances"]
        }

    def clusters(self):
        return {instance["Tags"].get("nighttrain:cluster") for instance in self.alive().values()}

    def clear(self):
        self.reset()
        if ids := list(self.alive()):
            self.ec2.terminate_instances(InstanceIds=ids)
        ec2_backends[ACCOUNT][REGION].reservations.clear()  # or each listing would be slower than the last


@contextlib.contextmanager
def running_cloud(host="127.0.0.1", blocks=("127.66.0.0/16", "127.66.0.0/20", "127.66.16.0/20")):
    """`blocks` are the addresses of the VPC and of its two subnets."""
    cloud = Cloud()
    with _served(cloud.watched, host) as cloud.endpoint, _served(cloud._moto) as unwatched:
        cloud.furnish(unwatched, blocks)
        yield cloud


@contextlib.contextmanager
def _served(application, host="127.0.0.1"):
    server = make_server(host, 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
    try:
        yield f"http://{host}:{server.port}"
    finally:
        server.shutdown()

"""Selectors with their answers on one device. The differential test has kube-scheduler confirm every answer."""

DRIVER = "DRIVER"
"""Stands for the driver's name, in the expressions too."""
ATTRIBUTES = {
    "index": {"int": 3},
    "model": {"string": "Tern-A100 80GB"},
    "healthy": {"bool": True},
    "firmware": {"version": "2.10.1-rc.2+build.7"},
    "net.example.com/address": {"string": "10.1.2.3"},
}
CAPACITY = {"memory": {"value": "80Gi"}, "net.example.com/bandwidth": {"value": "2500m"}}


def _spelled(*expressions):
    own = {"$a": "device.attributes['DRIVER']", "$c": "device.capacity['DRIVER']"}
    own |= {"$address": "device.attributes['net.example.com'].address"}
    for short in sorted(own, reverse=True):
        expressions = [expression.replace(short, own[short]) for expression in expressions]
    return expressions


TRUE = _spelled(
    "device.driver == 'DRIVER' && !device.allowMultipleAllocations",
    "$a.healthy",
    "$a.index in [1, 3] && $a['index'] % 2 == 1 && $a.index < 3.5 && 1 < 1.5 && $a.index == 3.0",
    "has($a.model) && !has($a.absent) && 'model' in $a && size($a) == 4",
    "size(device.attributes['other.com']) == 0 && !('other.com' in device.attributes)",
    "size(device.attributes) == 2 && size(device.capacity['other' + '.com']) == 0",
    "has(device.attributes.other) && device.attributes[?'other.com'].hasValue() && !has(device.attributes.other.x)",
    "cel.bind(d, device, cel.bind(all, d.attributes, !('x' in all['other.com'])))",
    "$a.?absent.orValue(7) == 7 && $a[?'index'].optMap(i, i + 1).value() == 4",
    "$a.absent == 1 || true",
    "cel.bind(gpu, $a, gpu.healthy && gpu.index > 2)",
    "$c.memory == quantity('81920Mi') && !($c.memory == quantity('80G')) && $c.memory in [quantity('80Gi')]",
    "$c.memory.compareTo(quantity('80G')) == 1 && $c.memory.isLessThan(quantity('1e11'))",
    "$c.memory.add(1).sub(quantity('80Gi')).asInteger() == 1 && sign($c.memory.sub(quantity('1Ti'))) == -1",
    "cel.bind(b, device.capacity['net.example.com'].bandwidth, !b.isInteger() && b.asApproximateFloat() == 2.5)",
    "isQuantity('1.5Gi') && isQuantity('-.5') && isQuantity('M') && !isQuantity('1K') && !isQuantity('')",
    "quantity('0.1n') == quantity('1n') && quantity('Gi') == quantity('0') && !quantity('1e19').isInteger()",
    "$a.firmware.isGreaterThan(semver('2.9.0')) && $a.firmware.isLessThan(semver('2.10.1'))",
    "$a.firmware == semver('2.10.1-rc.2') && $a.firmware.compareTo(semver('2.10.1-rc.10')) == -1",
    "[$a.firmware.major(), $a.firmware.minor(), $a.firmware.patch()] == [2, 10, 1]",
    "semver('1.0.0-9').isLessThan(semver('1.0.0-a')) && semver('1.0.0-a').isLessThan(semver('1.0.0-a.0'))",
    "semver('v01.2', true) == semver('1.2.0') && !isSemver('1.2-rc', true) && isSemver('1.2.03-rc', true)",
    "!isSemver('v1.2.3') && !isSemver('1.2.3-01') && !isSemver('1.2.3+') && isSemver('1.2.3-a-b+01')",
    "$a.firmware != '2.10.1' && !('2.10.1' == $a.firmware)",
    "$a.model.lowerAscii().matches('^tern-a[0-9]{3}\\\\b') && !$a.model.matches('(?i)H100')",
    "$a.model.find('[0-9]+') == '100' && $a.model.find('x') == '' && 'ab'.find('a|ab') == 'a'",
    "$a.model.findAll('([0-9])(0+)') == ['100', '80'] && $a.model.findAll('[A-Z]', 2) == ['T', 'A']",
    "'abaac'.findAll('a*') == ['a', 'aa', ''] && 'aaa'.findAll('^a') == ['a'] && 'a'.findAll('a', 0) == []",
    "$a.model.split(' ')[1] == '80GB' && $a.model.replace('-', '').substring(0, 5) == 'TernA'",
    "$a.model.indexOf('0') == 7 && $a.model.lastIndexOf('0') == 11 && $a.model.charAt(0) == 'T'",
    "'gpu-%d: %s'.format([int($a.index), bool($a.healthy)]) == 'gpu-3: true' && string($a.index) == '3'",
    "sets.contains([1, 2, 3], [3]) && sets.intersects(['a'], ['b', 'a']) && sets.equivalent([1, 1], [1])",
    "[1, 2, 2].isSorted() && [1, 2].sum() == 3 && [2.5, 1.5].min() == 1.5 && [4, 7].max() == 7",
    "[5, 6, 5].indexOf(5) == 0 && [5, 6, 5].lastIndexOf(5) == 2 && [5].indexOf(6) == -1",
    "$a.exists(name, name.startsWith('firm')) && [1, 2, 3].exists_one(i, i == $a.index)",
    "device.attributes.exists(domain, device.attributes[domain].exists(name, name == 'address'))",
    "[4, 5].all(i, v, v - i == 4) && {'a': 1}.transformList(k, v, v + 1) == [2]",
    "cidr('10.0.0.0/8').containsIP($address) && ip($address).family() == 4 && ip($address).isGlobalUnicast()",
    "string(cidr('10.1.2.3/16').masked()) == '10.1.0.0/16' && !cidr('::/0').containsCIDR('10.0.0.0/8')",
    "!isIP('::ffff:1.2.3.4') && !isIP('01.2.3.4') && !isCIDR('10.0.0.0/08') && !ip.isCanonical('2001:DB8::1')",
    "ip('ff02::1').isLinkLocalMulticast() && ip('169.254.0.1').isLinkLocalUnicast() && ip('::1').isLoopback()",
)
FALSE = _spelled(
    "device.driver == 'other.com'",
    "$a.index == '3'",
    "'other.com' in device.capacity",
    "$a.absent == 1 && false",
    "$c.memory.isGreaterThan(quantity('80Gi'))",
    "$a.firmware == semver('2.10.1')",
    "$a.firmware in [semver('2.10.1')]",
    "device.attributes['other.com'].?index.hasValue()",
)
FAILING = _spelled(
    "$a.absent == 1",
    "device.attributes['other.com'].index == 3",
    "$a.index",
    "$a.firmware",
    "$a.model > 3",
    "$a.index / 0 == 1",
    "$a.firmware == '2.10.1'",
    "$a.firmware in ['2.10.1-rc.2']",
    "$a.firmware > '2.0.0'",
    "size($a.firmware) > 0",
    "string($a.firmware) != ''",
    "$a.firmware.startsWith('2')",
    "$a.firmware.isGreaterThan($c.memory)",
    "quantity($a.model) == quantity('1')",
    "semver($a.model).major() == 1",
    "device.capacity['net.example.com'].bandwidth.asInteger() == 2",
    "'a'.matches($a.model + '(')",
    "[1].filter(i, i > 1).min() == 1",
)

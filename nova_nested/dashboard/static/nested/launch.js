/* Keeps the Launch Instance dialog open, with the reason, after a mistake in #container-config or in
   the hint nested_host. Horizon takes any refusal for a success there, and closes the dialog. */
(function () {
  'use strict';

  // By the request's body. Horizon's service drops the response before its caller sees it.
  var refusals = new WeakMap();

  function isOurs(response) {
    return response.status === 400 &&
      /\/api\/nova\/servers\/$/.test(response.config.url) &&
      angular.isString(response.data) &&
      /#container-config|nested_host/.test(response.data);
  }

  function noteRefusals($q) {
    return {
      responseError: function (response) {
        if (response && isOurs(response)) {
          refusals.set(response.config.data, response.data.replace(/ \(HTTP 400\).*$/, ''));
        }
        return $q.reject(response);
      }
    };
  }

  function passRefusalsOn(nova, $q) {
    var createServer = nova.createServer;
    nova.createServer = function (server) {
      return createServer.apply(this, arguments).then(function (result) {
        return refusals.has(server) ? $q.reject(refusals.get(server)) : result;
      });
    };
    return nova;
  }

  angular
    .module('horizon.dashboard.nested.launch', ['horizon.app.core.openstack-service-api'])
    .config(['$httpProvider', '$provide', function ($httpProvider, $provide) {
      $httpProvider.interceptors.push(['$q', noteRefusals]);
      $provide.decorator(
        'horizon.app.core.openstack-service-api.nova', ['$delegate', '$q', passRefusalsOn]
      );
    }]);
}());
